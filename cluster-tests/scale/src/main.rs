//! Loads a real controller through its real protocol, and checks that the work was done.

mod login;
mod nodes;
mod report;
mod rows;
mod site;
mod workload;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};

/// Each bench gets a fresh controller, with default plugins, fair share, accounting and durability on.
/// It fails if work was lost or done twice. A target that is missed is only marked.
#[derive(Parser)]
pub struct Options {
    /// The benches to run [default: all]
    #[arg(value_delimiter = ',')]
    only: Vec<Bench>,
    /// Multiplies the numbers of nodes, jobs and samples
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// For the users and their jobs
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Bench {
    Submit,
    Throughput,
    Idle,
    Deep,
    History,
    Churn,
    Real,
    Survey,
}

impl Options {
    fn scaled(&self, count: usize) -> usize {
        (count as f64 * self.scale).ceil() as usize
    }
}

/// Each node's endpoint has a buffer of 3 MiB, of which it touches a few pages. The C library would come to take
/// those from its heap, and fill them with zeros.
#[allow(unsafe_code)]
fn keep_large_blocks_mapped() {
    // SAFETY: it only sets a number, and no other thread has been started.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20)
    };
}

fn main() -> Result<()> {
    let options = Options::parse();
    // Each node has a socket of its own.
    let (_, most_files) = getrlimit(RLIMIT_NOFILE)?;
    setrlimit(RLIMIT_NOFILE, most_files, most_files)?;
    keep_large_blocks_mapped();
    report::heading();
    for bench in if options.only.is_empty() { Bench::value_variants() } else { &options.only } {
        // A runtime for each, so that no node outlives its bench.
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?.block_on(
            async {
                match bench {
                    Bench::Submit => rows::flow::submit(&options).await,
                    Bench::Throughput => rows::flow::throughput(&options).await,
                    Bench::Idle => rows::idle::run(&options).await,
                    Bench::Deep => rows::deep::run(&options).await,
                    Bench::History => rows::history::run(&options).await,
                    Bench::Churn => rows::flow::churn(&options).await,
                    Bench::Real => rows::real::run(&options),
                    Bench::Survey => rows::survey::run(&options).await,
                }
            },
        )?;
    }
    Ok(())
}
