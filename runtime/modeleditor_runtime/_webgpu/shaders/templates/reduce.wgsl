{% from "indexing.wgsl" import unravel, offset %}
alias State = {{ state }};
fn lift(x: x_type, position: u32, output: u32) -> State { return {{ lift }}; }
fn combine(a: State, b: State) -> State { return {{ combine }}; }
fn finish(a: State, output: u32) -> y_type { return {{ finish }}; }

{% if team > 1 %}
var<workgroup> states: array<State, {{ team }}>;

fn run(job: u32, lane: u32) {
{% else %}
fn run(job: u32) {
  let lane = 0u;
{% endif %}
  let piece = job / u.outputs;
  let output = job - piece * u.outputs;
  {{ unravel("kept", "output", kept_sizes) }}
  let base = u.offset + {{ offset("kept", kept_strides) }};
  var total: State = {{ identity }};
{% if nested %}
  {# One thread has the whole of a short reduction, so nested loops can spare it the divisions. #}
  var position = 0u;
  {% for size in sizes %}
  for (var axis{{ loop.index0 }} = 0u; axis{{ loop.index0 }} < {{ size }}; axis{{ loop.index0 }}++) {
  {% endfor %}
    total = combine(total, lift(load_x(base + {{ offset("axis", strides) }}), position, output));
    position++;
  {{ "}" * sizes | length }}
{% else %}
  let end = min((piece + 1u) * u.piece_length, u.length);
  for (var position = piece * u.piece_length + lane; position < end; position += {{ team }}u) {
    {{ unravel("axis", "position", sizes) }}
    total = combine(total, lift(load_x(base + {{ offset("axis", strides) }}), position, output));
  }
{% endif %}
{% if team > 1 %}
  states[lane] = total;
  for (var half = {{ team // 2 }}u; half > 0u; half >>= 1u) {
    workgroupBarrier();
    if (lane < half) { states[lane] = combine(states[lane], states[lane + half]); }
  }
  if (lane != 0u) { return; }
  total = states[0];
{% endif %}
  store_y(output * u.pieces + piece, finish(total, output));
}
