"""The marketplace page."""

from slatelab.dashboard.components.study_page import draw_study_page

draw_study_page("marketplace")
