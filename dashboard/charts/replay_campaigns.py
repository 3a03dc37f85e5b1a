"""The cards of a bidder's log that compare its campaigns: the split of a budget, and bid shading."""

import math

import altair as alt
import pandas as pd

from slatelab.dashboard.charts.pacing_shared import format_changes
from slatelab.dashboard.charts.style import (
    BLUE,
    GRAY,
    HEIGHT,
    LOG_SCALE,
    TALL_HEIGHT,
    assign_colors,
    build_number_tooltips,
    color_by_label,
    compute_log_ticks,
)
from slatelab.dashboard.charts.view import Card
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.auction_terms import get_terms
from slatelab.engine.reporting.pacing import format_conversions
from slatelab.engine.text import quote_label

_MAX_CHARTED_CAMPAIGNS = 8  # The size of the palette.
_BID_COLORS = {"Your mean bid": GRAY, "Better bid": BLUE}


def build_marginal_cost_card(result: Result) -> Card:
    """Each campaign's marginal cost against its spend, for a `result` with several campaigns."""
    allocation, terms = result.tables["allocation"], get_terms(result)
    title, label = "What each campaign pays at the margin", f"Cost of one more {terms.singular}"
    allocation = allocation.assign(allocated=allocation["spend"] + allocation["extra_spend"])
    shown = allocation.nlargest(_MAX_CHARTED_CAMPAIGNS, "allocated").sort_index()
    curves = result.tables["marginal_costs"].loc[lambda rows: rows["campaign"].isin(shown["campaign"])]
    if curves.empty:
        return Card.from_message(title, f"No campaign's {terms.plural} change with its spend.")
    after = shown.assign(spend=shown["allocated"], marginal_cost=shown["allocated_marginal_cost"])
    # A campaign may be called like a controller, whose color is fixed.
    colors = dict(zip(shown["campaign"], assign_colors(map(str, range(len(shown)))).values(), strict=True))
    encodings = {
        "x": _encode_log_axis(alt.X, curves["spend"], "Spend", "$,.3~r"),
        "y": _encode_log_axis(alt.Y, curves["marginal_cost"], label, "$,.3~r"),
        "color": color_by_label("campaign", colors),
        "tooltip": [
            alt.Tooltip("campaign:N", title="Campaign"),
            *build_number_tooltips({"spend": "Spend", "marginal_cost": label}, "$,.3~r"),
        ],
    }
    today, after = (rows.loc[rows["spend"] > 0, list(curves.columns)].dropna() for rows in (shown, after))
    layers = [
        alt.Chart(curves).mark_line().encode(**encodings),
        alt.Chart(today).mark_point(size=190, opacity=1).encode(**encodings),
        alt.Chart(after).mark_point(size=80, opacity=1, filled=True).encode(**encodings),
    ]
    caption = "Rings: today. Dots: with the changed budget, which moves the campaigns towards equal cost."
    caption += f" The {len(shown)} largest of {len(allocation):,} campaigns." * (len(allocation) > len(shown))
    return Card(title, alt.LayerChart(layer=layers, height=TALL_HEIGHT), curves, caption, wide=True)


def _encode_log_axis[Channel: (alt.X, alt.Y)](
    channel: type[Channel], values: pd.Series, title: str, format: str
) -> Channel:
    axis = alt.Axis(format=format, values=compute_log_ticks(values.min(), values.max()))
    return channel(f"{values.name}:Q", title=title, scale=LOG_SCALE, axis=axis)


def build_allocation_card(result: Result) -> Card:
    """The split of the budget, for a `result` with several campaigns."""
    rows, terms = result.tables["allocation"], get_terms(result)
    costs, gains = rows["extra_spend"], rows["extra_value"]

    def format_amounts(column: str) -> list[str]:
        return ["–" if math.isnan(amount) else terms.format_money(amount) for amount in rows[column]]

    table = {
        "Campaign": rows["campaign"].tolist(),
        "Spend today": format_amounts("spend"),
        "Marginal cost": format_amounts("marginal_cost"),
        **format_changes(costs, gains, (costs / gains).where(costs * gains > 0), terms),
        "Best use of today's budget": format_amounts("reallocated_spend"),
    }
    gain = result.findings.budget_change.gain.value
    caption = (
        f"Split in proportion to today's spend, the change would {'lose' if gain < 0 else 'buy'} "
        f"{format_conversions(abs(gain))}. The last column splits today's total anew, within any limits that you set."
    )
    return Card("How to split the budget", None, pd.DataFrame(table), caption, wide=True)


def build_shading_cards(result: Result) -> list[Card]:
    """Today's and the better bid by value in the largest campaign, if `result` assesses bid shading."""
    if "shading" not in result.tables:
        return []
    table, terms = result.tables["shading"], get_terms(result)
    campaign = table["campaign"].iloc[0]
    rows = table[table["campaign"] == campaign]
    rows = rows.rename(columns=dict(zip(("bid", "better_bid"), _BID_COLORS, strict=True)))
    lines = rows.melt("value", list(_BID_COLORS), "name", "amount")
    value_label = f"Value of the auction ({terms.plural})"
    chart = (
        alt.Chart(lines, height=HEIGHT)
        .mark_line(point=True)
        .encode(
            x=_encode_log_axis(alt.X, lines["value"], value_label, ",.3~r"),
            y=alt.Y("amount:Q", title="Bid", axis=alt.Axis(format="$,.3~r")),
            color=color_by_label("name", _BID_COLORS),
            tooltip=[
                alt.Tooltip("value:Q", title=value_label, format=",.3~r"),
                alt.Tooltip("amount:Q", title="Bid", format="$,.3~r"),
            ],
        )
    )
    caption = f"First-price auctions{f' of {quote_label(campaign)}, which spends most there' * bool(campaign)}. "
    caption += f"The better bids win as many {terms.plural} for the least money."
    return [Card("Bid shading", chart, table, caption, wide=True)]
