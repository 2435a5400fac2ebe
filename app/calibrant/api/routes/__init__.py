"""One module a topic, each with a `router`. `api.app` finds them.

A module may also have `lifespan(store)`, an async context manager that spans the life of the
process and may yield a mapping for `request.state`, and `middleware(app, store)`, which wraps the
ASGI app inside the guard and the error map.
"""
