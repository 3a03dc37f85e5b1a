"""The column roles of an auction log."""

from slatelab.engine.analyses.auctions.auction_rule import MAX_TYPE_LABELS
from slatelab.engine.analyses.auctions.wins import MAX_OUTCOME_LABELS
from slatelab.engine.data import TIME_SPEC, ColumnSpec
from slatelab.engine.data.profile import ColumnProfile
from slatelab.engine.data.roles import CLICK_NAMES

BIDDER_GROUP = "A bidder's own log"
MIN_BID_NAMES = ("min_bid_to_win", "minimum_bid_to_win", "min_to_win", "min_win_price", "min_winning_bid")
_MAX_CLICKS_PER_ROW = 20


def _holds_amounts(column: ColumnProfile) -> bool:
    return len(column.values) > 0 and column.values[0] >= 0 and not column.is_flag and column.times is None


def _holds_varying_amounts(column: ColumnProfile) -> bool:
    return _holds_amounts(column) and len(column.values) > 2 and not column.is_identifier


ROLES = (
    ColumnSpec(
        "price",
        "Price to beat",
        "The highest rival bid or the reserve. In your own log, what you paid, and empty where you lost. Only a "
        "first-price log with bids and wins can do without it.",
        (
            *("market_price", "payprice", "pay_price", "paying_price"),
            *("winning_price", "win_price", "clearing_price", "cost"),
        ),
        expected=True,
        fits=_holds_varying_amounts,
        evidence="Amounts from 0 up",
    ),
    ColumnSpec(
        "value",
        "Value",
        "What winning is expected to bring, such as the predicted chance of a conversion.",
        ("pctr", "pcvr", "predicted_ctr", "predicted_cvr", "expected_value", "predicted_value", "ctr", "cvr"),
        required=True,
        fits=lambda column: _holds_varying_amounts(column) and column.is_complete,
        evidence="A prediction on every row",
    ),
    TIME_SPEC,
    ColumnSpec(
        "click",
        "Click",
        "Whether the impression was clicked.",
        CLICK_NAMES,
        fits=lambda column: (
            not column.distinct_count or (column.is_integer and column.values[-1] <= _MAX_CLICKS_PER_ROW)
        ),
        evidence="A flag whose rate follows the value",
    ),
    ColumnSpec(
        "campaign",
        "Campaign",
        "Which campaign the auction was for.",
        ("campaign_id", "campaign_name", "advertiser", "advertiser_id", "line_item", "line_item_id"),
        fits=lambda column: column.is_label and column.distinct_count <= max(len(column.codes) / 5, 1),
        evidence="Labels whose auctions differ",
    ),
    ColumnSpec(
        "auction_id",
        "Auction",
        "The id of one auction, which shows up rows that a join has copied.",
        ("bid_id", "bid_request_id"),
        fits=lambda column: column.is_label and column.effective_count >= len(column.codes) / 50,
    ),
    ColumnSpec(
        "auction_type",
        "Auction type",
        "first or second: whether the winner pays its own bid or the price to beat.",
        ("at", "auction_rule", "auction_mechanism"),
        fits=lambda column: column.distinct_count <= MAX_TYPE_LABELS,
        evidence="Words for first and second price",
    ),
    ColumnSpec(
        "bid",
        "Your bid",
        "What you bid, won or lost.",
        ("bid_price", "bidprice", "our_bid", "my_bid"),
        group=BIDDER_GROUP,
        fits=_holds_amounts,
        evidence="Amounts that decide which auctions were won",
    ),
    ColumnSpec(
        "won",
        "Won",
        "Whether your bid won: 1 and 0, or labels such as WON and LOST.",
        ("win", "is_win", "is_won", "wins"),
        group=BIDDER_GROUP,
        fits=lambda column: column.distinct_count <= MAX_OUTCOME_LABELS,
        evidence="Labels that follow the prices paid",
    ),
    ColumnSpec(
        "min_bid_to_win",
        "Minimum bid to win",
        "What a first-price exchange reports would have won, where it does.",
        MIN_BID_NAMES[1:],
        group=BIDDER_GROUP,
        fits=_holds_amounts,
        evidence="Amounts below the bids that won, and above those that lost",
    ),
)
