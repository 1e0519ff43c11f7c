"""Bounds on the objective in exact and ball arithmetic. Importing a module here loads python-flint.

A proof trusts ``duality``, which reads the problem through ``statement``, ``kernels``, ``losses``,
``offsets`` and ``numbers``. ``witness`` and ``simplex`` only propose a dual point for it to check.
"""
