"""How the rows came to be: clusters, the design of a survey, and imputed copies."""
