"""What people read: text for the terminal, the charts, and the page `report.html`.

Nothing here prints. Each function returns text, or writes through a function that it is given.

    terminal  terminal, scores, forecast, status, listing, progress
    charts    figures chooses them, charts describes them, svg renders them, and forest lays out
              the effects
    page      page/ gathers its contents, and templates/ holds its HTML
    shared    formatting, opening, unfinished, downloads
"""
