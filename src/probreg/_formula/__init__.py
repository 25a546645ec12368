"""Formulas and the encoding of data frames as features."""
