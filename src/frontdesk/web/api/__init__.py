"""The JSON API, which the dashboard's forms also call.

Operation ids, summaries, titles and the path parameter `number` are published in /api/openapi.json and must not change.
Each route's docstring is its description there.
"""
