web: python -m bot serve --desk ${DESK:-desk}
