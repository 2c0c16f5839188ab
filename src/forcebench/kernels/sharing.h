// Which rows a thread writes. The generated source defines the tables first.

struct Span {
  int64_t begin = INT64_MAX, end = INT64_MIN;
  void cover(Span other) {
    if (other.begin < begin) begin = other.begin;
    if (other.end > end) end = other.end;
  }
  bool holds(int64_t row) const { return begin <= row && row < end; }
};

// A thread owns `rows` of each grouped output, and visits every item that adds to one of them.
// What the item adds to another thread's row goes to `spare`, and is lost. Of the threads that
// visit an item, the one that *leads* writes its other outputs.
struct Owner {
  int64_t outputs = 0, indices = 0;  // a bit for each that is grouped
  Span rows;
  Real* spare;

  bool visits(const int64_t** index, int64_t item, bool& leads) const {
    leads = true;
    for (int k = 0; k < INDICES; k++) {
      if (!(indices >> k & 1)) continue;
      if (rows.holds(index[k][item])) return true;
      leads = false;
    }
    return leads;
  }

  Real* row(Real** tensors, int output, int64_t row, bool leads) const {
    const bool mine = outputs >> output & 1 ? rows.holds(row) : leads;
    return mine ? tensors[output] + row * ROW_SIZE[INPUTS + output] : spare;
  }
};
