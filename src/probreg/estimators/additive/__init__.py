"""The tables and predictions by term of estimators with smooths and grouped effects."""
