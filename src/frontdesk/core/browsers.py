"""The names under which a sandbox provides a browser."""

BROWSER_NAMES = ("chromium", "google-chrome", "google-chrome-stable", "chrome-headless-shell", "chromium-browser")
SANDBOX_BROWSER_PATH = "/sandbox/browser"
"""A symlink to the host's browser, if the sandbox mounts its installation."""
