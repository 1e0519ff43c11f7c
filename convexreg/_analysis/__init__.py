"""Internal: what theory says of a form and of its solution. Nothing here runs a solver."""
