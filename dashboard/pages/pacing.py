"""The pacing page."""

from slatelab.dashboard.shell.page import draw_study_page

draw_study_page("pacing")
