"""What every part of gpuwheel uses: errors, progress, processes, files, git, HTTP and the terminal."""
