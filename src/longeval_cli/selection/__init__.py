"""Which searches and clicks a filter selects: its rules, the privacy gate and the funnel."""
