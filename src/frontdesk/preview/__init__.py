"""Screenshots of a repository's web app. The app and the browser both run inside a sandbox."""
