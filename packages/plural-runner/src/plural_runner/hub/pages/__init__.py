"""The pages: Jinja2 templates, one style sheet and one script, with no build step."""
