//! Slurm's dialect: options, output formats and configuration files.
