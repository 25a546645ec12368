POWER_RANGE: tuple[float, float]
