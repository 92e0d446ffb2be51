"""Whatever constrains an answer, as one grammar in llguidance's dialect of Lark."""
