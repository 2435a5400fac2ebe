"""How `auto` compares methods and chains on rows that they were not fitted to."""
