"""What every part uses: errors, files, a saved model's folder and its arrays, and progress."""
