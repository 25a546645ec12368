"""Log-densities and tails in mpmath, from the textbook definitions."""

import mpmath as mp

from probreg import distributions


def _evaluate_fraction(first, compute_term):
    """Return 1 / (first + a1 / (b1 + a2 / ...)) by Lentz's method."""
    value, c, d, n = first, first, mp.mpf(0), 0
    while True:
        n += 1
        a, b = compute_term(n)
        d, c = 1 / (b + a * d), b + a / c
        value *= c * d
        if abs(c * d - 1) < mp.mpf(10) ** -45:
            return 1 / value


def compute_gamma_tails(a, x):
    if x <= 0:
        return mp.mpf(0), mp.mpf(1)
    prefactor = mp.exp(a * mp.log(x) - x - mp.loggamma(a))
    if x > a + 20:
        upper = prefactor * _evaluate_fraction(x + 1 - a, lambda n: (n * (a - n), x + 1 - a + 2 * n))
        return 1 - upper, upper
    lower = prefactor / a * mp.hyp1f1(1, a + 1, x, maxterms=10**6)
    return lower, 1 - lower


def compute_beta_tails(a, b, x, y):
    if x * (b + 1) > y * (a + 1):
        return compute_beta_tails(b, a, y, x)[::-1]
    if x == 0:
        return mp.mpf(0), mp.mpf(1)

    def compute_term(n):
        m = n // 2
        numerator = -(a + m) * (a + b + m) if n % 2 else m * (b - m)
        return numerator * x / ((a + n - 1) * (a + n)), 1

    log_prefactor = a * mp.log(x) + b * mp.log(y) + mp.loggamma(a + b) - mp.loggamma(a + 1) - mp.loggamma(b)
    lower = mp.exp(log_prefactor) * _evaluate_fraction(mp.mpf(1), compute_term)
    return lower, 1 - lower


def _compute_log_poisson(k, mean):
    return k * mp.log(mean) - mean - mp.loggamma(k + 1)


def _compute_log_gamma_density(y, shape, scale):
    return (shape - 1) * mp.log(y) - y / scale - shape * mp.log(scale) - mp.loggamma(shape)


def _evaluate_normal(y, loc, scale):
    z = (y - loc) / scale
    return -z * z / 2 - mp.log(scale * mp.sqrt(2 * mp.pi)), mp.ncdf(z), mp.ncdf(-z)


def _evaluate_student_t(y, df, loc, scale):
    if df == mp.inf:
        return _evaluate_normal(y, loc, scale)
    z, half = (y - loc) / scale, mp.mpf(0.5)
    tail = compute_beta_tails(df / 2, half, df / (df + z * z), z * z / (df + z * z))[0] / 2
    constant = mp.loggamma(df / 2 + half) - mp.loggamma(df / 2) - mp.log(scale * mp.sqrt(df * mp.pi))
    return constant - (df + 1) / 2 * mp.log1p(z * z / df), *((tail, 1 - tail) if z < 0 else (1 - tail, tail))


def _evaluate_poisson(y, mean):
    return _compute_log_poisson(y, mean), *compute_gamma_tails(y + 1, mean)[::-1]


def _evaluate_binomial(y, p, n, q):
    p, q = (p, 1 - p) if p < q else (1 - q, q)
    log_mass = mp.log(mp.binomial(n, y)) + y * mp.log(p) + (n - y) * mp.log(q)
    return log_mass, *(compute_beta_tails(n - y, y + 1, q, p) if y < n else (mp.mpf(1), mp.mpf(0)))


def _evaluate_negative_binomial(y, mean, dispersion):
    if dispersion == 0:
        return _evaluate_poisson(y, mean)
    r, p, q = 1 / dispersion, 1 / (1 + mean * dispersion), mean * dispersion / (1 + mean * dispersion)
    log_mass = mp.loggamma(y + r) - mp.loggamma(r) - mp.loggamma(y + 1) + r * mp.log(p) + y * mp.log(q)
    return log_mass, *compute_beta_tails(r, y + 1, p, q)


def _evaluate_gamma(y, mean, dispersion):
    return _compute_log_gamma_density(y, 1 / dispersion, mean * dispersion), *compute_gamma_tails(
        1 / dispersion, y / mean / dispersion
    )


def _evaluate_inverse_gaussian(y, mean, dispersion):
    z, reflected_z = ((y / mean + sign) / mp.sqrt(dispersion * y) for sign in (-1, 1))
    reflected_term = mp.exp(2 / (mean * dispersion)) * mp.ncdf(-reflected_z)
    log_density = -z * z / 2 - mp.log(2 * mp.pi * dispersion * y**3) / 2
    return log_density, mp.ncdf(z) + reflected_term, mp.ncdf(-z) - reflected_term


def _evaluate_tweedie(y, mean, dispersion, power):
    rate, shape = mean ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)
    scale, zero_mass = mean / (rate * shape), mp.exp(-rate)
    if y == 0:
        return -rate, zero_mass, 1 - zero_mass
    peak = y ** (2 - power) / (dispersion * (2 - power))
    density, lower, upper = 0, zero_mass, 0
    half_width = 10 * mp.sqrt(peak) + 25
    for n in range(max(int(peak - half_width), 1), int(peak + half_width)):
        weight = mp.exp(_compute_log_poisson(n, rate))
        below, above = compute_gamma_tails(n * shape, y / scale)
        density += weight * mp.exp(_compute_log_gamma_density(y, n * shape, scale))
        lower, upper = lower + weight * below, upper + weight * above
    return mp.log(density), *((1 - upper, upper) if y > mean else (lower, 1 - lower))


_FORMULAS = {
    distributions.Normal: _evaluate_normal,
    distributions.StudentT: _evaluate_student_t,
    distributions.Poisson: _evaluate_poisson,
    distributions.Binomial: _evaluate_binomial,
    distributions.NegativeBinomial: _evaluate_negative_binomial,
    distributions.Gamma: _evaluate_gamma,
    distributions.InverseGaussian: _evaluate_inverse_gaussian,
    distributions.Tweedie: _evaluate_tweedie,
}


def compute_logs(distribution, y):
    """Return the log-density, the log cdf and the log sf of a single distribution."""
    with mp.workdps(90):
        parameters = [mp.mpf(float(getattr(distribution, name))) for name in distribution._row_fields]
        log_density, lower, upper = _FORMULAS[type(distribution)](mp.mpf(float(y)), *parameters)
        tails = (mp.log(a) if a < 0.5 else mp.log1p(-b) for a, b in ((lower, upper), (upper, lower)))
        return float(log_density), *map(float, tails)
