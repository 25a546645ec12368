"""Threads, instruction-set dispatch, packed blocks of rows, and reductions over them."""
