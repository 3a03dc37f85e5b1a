"""Off-policy evaluation: can a log judge a policy that never ran?"""

from slatelab.dashboard.components.study_page import draw_study_page

draw_study_page("ope")
