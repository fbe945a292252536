// The last dispatch of every batch. See submission.py.
struct Tally { steps: u32, copies_counted: u32 }
@group(0) @binding(0) var<storage, read_write> tally: Tally;

@compute @workgroup_size(1)
fn main() {
  tally.steps += 2u - tally.copies_counted;
  tally.copies_counted = 1u;
}
