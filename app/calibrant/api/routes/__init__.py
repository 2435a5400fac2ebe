"""One module a topic, each with a `router`. `api.app.ROUTERS` lists them."""
