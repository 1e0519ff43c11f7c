"""Internal: a problem as arrays and a Gram operator, with its primal, its dual and their gap.

    P = Σ q_i ℓ(y_i, u_i) + lam·(c'Kc + ‖root·d‖² + linear·d),    u = K c + Ψ d + shift

Arrays always have a trailing axis of outputs. The rows of c are the training rows and then each
rule's sites. A dual point is written like c, as v_i = −q_i·a_i / (2·lam) for subgradients a.

The private docstrings share these terms:

    site       A value, derivative or integral of the function at a point or on a box
    rule       A constraint bound to the data, as rows on the values at its sites
    q, u, a    The rows' weights, their fitted values, and the loss's subgradients there
    Ψ, d       The offset's functions and coefficients; d has a free part β and a penalized γ
    normals    The free offset's functions, which give the dual its equalities
    absorbed   The penalized offset's functions, which the dual adds to K as a low-rank term
    alignment  v'Kv, which the best kernel of a hull maximizes
"""
