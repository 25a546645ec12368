from probreg._data.design import Design

class SplineBlock: ...

class Layout:
    design: Design
    rows: int
    width: int
    def __init__(self, design: Design, intercept: bool) -> None: ...
