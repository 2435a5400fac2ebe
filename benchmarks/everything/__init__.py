"""Time every route, client call and command, at several sizes."""
