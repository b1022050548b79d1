"""Dashboard tests. As a package, they share one server and one browser, which stop when its last test ends."""
