"""Result -> Altair charts. Nothing here imports Streamlit or computes an answer."""

from slatelab.dashboard.charts.view import Chart, list_presentations, list_ready_sections
from slatelab.engine.core.result import Result


def charts(result: Result) -> dict[str, Chart]:
    """Every chart of a Result by its title, ready for a notebook."""
    return {
        card.title: card.to_standalone_chart()
        for presentation in list_presentations(result)
        for section in list_ready_sections(presentation)
        for card in section.build_cards(presentation)
        if card.chart is not None
    }
