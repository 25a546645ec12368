/* Normal and Student t distributions of d outputs, with every parameter a predictor.
 *
 * The predictors are d locations, d log scales, the dependence terms a[i, j] for j < i by rows, and perhaps ln df.
 * With z = (y - location) / scale, the errors e[i] = z[i] - sum_j a[i, j] z[j] are spherical. Write this e = T z.
 */
#define JET_SIZE 3
#include "family_inline.h"
#include "tail_inline.h"

#define MAX_D MAX_JOINT_OUTPUTS
/* Here the t distribution is normal to rounding error, which also starts to dominate the information in ln df. */
#define MAX_LOG_DF 27.0
#define UP_TO(i, n) for (int i = 0; i < (n); i++)

typedef struct {
    vector_double z[MAX_D], precision[MAX_D], e[MAX_D], gradient[MAX_D]; /* 1 / scale, and T'e */
    vector_double t[MAX_D][MAX_D];
    vector_double distance, log_determinant;
} Errors;

INLINE int get_dependence_index(int d, int i, int j) { return 2 * d + i * (i - 1) / 2 + j; }

INLINE void read_errors(int d, Lanes lanes, const FamilyBlock *rows, vector_double log_precision, Errors *s) {
    s->distance = s->log_determinant = splat_double(0);
    UP_TO(i, d) {
        vector_double log_scale = read_column(lanes, rows->predictor, d + i, 0) - 0.5 * log_precision;
        s->precision[i] = exp_vector(-log_scale);
        s->z[i] = (read_column(lanes, rows->y, i, 0) - read_column(lanes, rows->predictor, i, 0)) * s->precision[i];
        s->e[i] = s->z[i];
        UP_TO(j, d) s->t[i][j] = splat_double(i == j);
        UP_TO(j, i) {
            s->t[i][j] = -read_column(lanes, rows->predictor, get_dependence_index(d, i, j), 0);
            s->e[i] += s->t[i][j] * s->z[j];
        }
        s->gradient[i] = s->e[i];
        UP_TO(j, i) s->gradient[j] += s->t[i][j] * s->e[i];
        s->distance += s->e[i] * s->e[i], s->log_determinant += log_scale;
    }
}

/* The scatter of z, (T'T)^-1. */
INLINE void compute_z_scatter(int d, const Errors *s, vector_double c[MAX_D][MAX_D]) {
    UP_TO(i, d) {
        c[i][i] = splat_double(1);
        UP_TO(k, i) {
            vector_double sum = {0};
            UP_TO(j, i) sum -= s->t[i][j] * c[j][k];
            c[i][k] = c[k][i] = sum;
            c[i][i] -= s->t[i][k] * sum;
        }
    }
}

/* Writes factor H - outer g g', where H is the curvature of half the distance, or its expectation under the normal. */
INLINE void write_curvature(int d, Lanes lanes, const Derivatives *out, const Errors *s, vector_double factor,
                            vector_double outer, const vector_double *g) {
    int expected = out->options & INFORMATION_EXPECTED, diagonal = out->options & INFORMATION_DIAGONAL;
    vector_double zz[MAX_D][MAX_D], zero = {0};
    if (expected)
        compute_z_scatter(d, s, zz);
    else
        UP_TO(j, d) UP_TO(k, d) zz[j][k] = s->z[j] * s->z[k];
#define WRITE(a, b, h) write_information(lanes, out, a, b, factor * (h) - outer * g[a] * g[b])
    UP_TO(j, d) UP_TO(k, d) {
        if (diagonal && j != k) continue;
        vector_double p = zero, diagonal_term = j == k ? s->gradient[j] : zero;
        UP_TO(i, d) p += s->t[i][j] * s->t[i][k];
        WRITE(d + j, k, expected ? zero : (p * s->z[j] + diagonal_term) * s->precision[k]);
        if (k > j) continue;
        WRITE(j, k, p * s->precision[j] * s->precision[k]);
        WRITE(d + j, d + k, p * zz[j][k] + (expected ? splat_double(j == k) : diagonal_term * s->z[j]));
    }
    UP_TO(i, d) UP_TO(j, i) {
        int a = get_dependence_index(d, i, j);
        WRITE(a, a, zz[j][j]);
        if (diagonal) continue;
        UP_TO(k, d) {
            vector_double diagonal_term = j == k && !expected ? s->e[i] : zero;
            WRITE(a, k, expected ? zero : (s->t[i][k] * s->z[j] + diagonal_term) * s->precision[k]);
            WRITE(a, d + k, s->t[i][k] * zz[j][k] + diagonal_term * s->z[j]);
        }
        UP_TO(k, i + 1) UP_TO(l, k < i ? k : j) WRITE(a, get_dependence_index(d, k, l), k == i ? zz[j][l] : zero);
    }
}

/* The constant, and two derivatives in x = df / 2 of the terms that do not depend on the distance, times x and x^2. */
OUTLINE TaylorTerms compute_df_terms(vector_double df, double d) {
    vector_double u = 2 / df, v = 2 / (df + d), fraction = v / u, a = splat_double(0.5 * d);
    TaylorTerms low = compute_stirling_terms(u), high = compute_stirling_terms(v);
    vector_double slope = u * low.slope - fraction * v * high.slope + 0.5 * a * v;
    vector_double curvature = fraction * fraction * v * (2 * high.slope + v * high.curvature) -
                              u * (2 * low.slope + u * low.curvature) - 0.5 * a * v * (1 + fraction);
    return (TaylorTerms){compute_t_constant(df, d), slope, curvature};
}

INLINE double evaluate_outputs(int d, int normal, const Family *family, const FamilyBlock *rows,
                               const Derivatives *out) {
    int last = get_dependence_index(d, d, 0), has_df_predictor = !normal && family->predictors > last;
    int expected = out->options & INFORMATION_EXPECTED;
    double outputs = d;
    vector_double total = {0}, df = splat_double(family->df), zero = {0}, g[MAX_D * (MAX_D + 3) / 2], log_df = {0};
    TaylorTerms terms = {normal             ? splat_double(-d * HALF_LOG_2PI)
                         : has_df_predictor ? zero
                                            : compute_t_constant(df, d)};
    EACH_VECTOR(rows) {
        Lanes lanes = get_lanes(rows, i);
        Errors s;
        vector_double log_precision = extract_log_precision(family, &lanes);
        read_errors(d, lanes, rows, log_precision, &s);
        if (has_df_predictor) {
            vector_double next = clamp_vector(read_column(lanes, rows->predictor, last, 1), -INFINITY, MAX_LOG_DF);
            if (i == 0 || any_lane(next != log_df))
                log_df = next, df = exp_vector(next), terms = compute_df_terms(df, d);
        }
        vector_double loss = s.log_determinant - terms.value;
        loss += normal ? 0.5 * s.distance : compute_t_log_kernel(s.distance, df, d);
        write_column(lanes, out->loss, 0, loss);
        total += apply_weight(lanes, loss);
        if (!out->score && !out->information) continue;

        /* g is minus the gradient of half the distance. */
        vector_double inverse = 1 / (df + s.distance), weight = normal ? splat_double(1) : (df + outputs) * inverse;
        UP_TO(j, d) {
            g[j] = s.gradient[j] * s.precision[j], g[d + j] = s.gradient[j] * s.z[j];
            UP_TO(k, j) g[get_dependence_index(d, j, k)] = s.e[j] * s.z[k];
        }
        UP_TO(a, last) write_column(lanes, out->score, a, weight * g[a] - (double)(a >= d && a < 2 * d));
        vector_double excess = (outputs - s.distance) * inverse, df_score = zero;
        if (has_df_predictor) {
            df_score = terms.slope - 0.5 * df * create_ratio(weight, excess).log_remainder;
            write_column(lanes, out->score, last, df_score);
        }
        if (!out->information) continue;

        vector_double inverse_df = 1 / (df + outputs + 2), outer = 2 * weight * inverse;
        if (expected) {
            UP_TO(a, last) g[a] = splat_double(a >= d && a < 2 * d);
            weight = normal ? weight : (df + outputs) * inverse_df, outer = 2 * inverse_df;
        }
        write_curvature(d, lanes, out, &s, weight, normal ? zero : outer, g);
        if (!has_df_predictor) continue;
        vector_double fraction = df / (df + outputs);
        vector_double cross = expected ? -2 * fraction * inverse_df : df * inverse * excess;
        vector_double remainder = expected ? outputs * fraction * inverse_df
                                           : 0.5 * df * fraction * excess * excess + df_score;
        UP_TO(a, last) write_information(lanes, out, last, a, cross * g[a]);
        write_information(lanes, out, last, last, -terms.curvature - remainder);
    }
    return sum_lanes_double(total);
}

static double evaluate(const Family *family, const FamilyBlock *rows, const Derivatives *out) {
    int d = family->outputs, normal = family->df == INFINITY && family->predictors == get_dependence_index(d, d, 0);
    if (d > 1) return evaluate_outputs(d, normal, family, rows, out);
    return normal ? evaluate_outputs(1, 1, family, rows, out) : evaluate_outputs(1, 0, family, rows, out);
}

static const FamilyProperties properties = {.name = "elliptical", .canonical_link = LINK_NONE, .is_joint = 1};

/* For one output. */
INLINE Tail compute_tail(const TailInput *in) {
    Jet log_df = in->family->predictors > 2 ? create_variable(clamp_vector(in->predictors[2], -INFINITY, MAX_LOG_DF), 2)
                                            : create_constant(log_vector(splat_double(in->family->df)));
    return compute_student_tail(standardize_response(in->bound, in->predictors), log_df);
}

#include "tail_body.h"

const FamilyKernel VARIANT(elliptical_kernel) = {
    &properties, is_finite_response, evaluate, .evaluate_intervals = evaluate_intervals,
};
