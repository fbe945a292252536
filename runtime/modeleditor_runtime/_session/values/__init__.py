"""What runs take and give: tensors, dense and sparse, the places where they live, and adapters."""
