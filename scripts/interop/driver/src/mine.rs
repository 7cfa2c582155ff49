//! The `mine` mode: the loop that each of a stock miner's threads runs.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hashiverse_lib::tools::pow_generator::pow_generator::run_pool_chunk;
use hashiverse_lib::tools::types::{Hash, Pow};

/// As many tries as the stock pool hands a thread at once.
const CHUNK: usize = 4096;

pub fn count_tries(duration: Duration) -> Result<usize> {
    let (start, mut tries) = (Instant::now(), 0);
    while start.elapsed() < duration {
        // A goal out of reach keeps the chunk from ending early.
        let (_, best, _) = run_pool_chunk(CHUNK, Pow(255), Hash::zero())?;
        // Chance alone fails this once in 10^56 chunks.
        ensure!(best >= Pow(5), "a whole chunk's best work was {best:?}");
        tries += CHUNK;
    }
    Ok(tries)
}
