"""A module for each family of charts, whose `KINDS` names the charts that it draws."""
