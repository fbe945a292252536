"""Changes to an existing model. Each runs inside `Builder.editing`, which checks it or undoes it."""
