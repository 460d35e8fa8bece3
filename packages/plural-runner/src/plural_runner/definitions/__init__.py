"""What a team writes: Tasks, Apps, Verifiers and Agents, as plain values."""
