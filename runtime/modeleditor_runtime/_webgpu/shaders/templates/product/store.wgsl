  // The sums shift through one register, so that the epilogue's code exists once.
  for (var row = first_row; row < min(first_row + {{ layout.rows }}u, u.rows); row++) {
    store_row(job, row, first_column, sum0);
    {% for r in range(1, layout.rows) %}sum{{ r - 1 }} = sum{{ r }}; {% endfor +%}
  }
