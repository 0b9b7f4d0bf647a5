"""The routes. Each reads its request, makes one call and maps the result."""
