"""The typed graph that the language elaborates to, and that both meanings start from."""
