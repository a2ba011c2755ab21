"""What the recorder behind `tiercel.jit` knows of C code, which it cannot watch."""
