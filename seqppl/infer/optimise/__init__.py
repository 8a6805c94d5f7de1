"""Starting points, the search for modes, Laplace approximations and point estimates."""
