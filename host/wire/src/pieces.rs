//! What a blocking writer makes, as pieces for a stream, with little held at a time.

use bytes::Bytes;
use std::io::{self, BufWriter, Write};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

const PIECE_BYTES: usize = 256 << 10;

pub struct Pieces<E> {
    made: mpsc::Receiver<Bytes>,
    maker: JoinHandle<Result<(), E>>,
}

pub struct Piecer(mpsc::Sender<Bytes>);

impl Write for Piecer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        self.0.blocking_send(Bytes::copy_from_slice(piece)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<E: From<io::Error> + Send + 'static> Pieces<E> {
    pub fn of(write: impl FnOnce(&mut BufWriter<Piecer>) -> Result<(), E> + Send + 'static) -> Self {
        let (sender, made) = mpsc::channel(4);
        let make = move || {
            let mut out = BufWriter::with_capacity(PIECE_BYTES, Piecer(sender));
            write(&mut out)?;
            Ok(out.flush()?)
        };
        Self { made, maker: tokio::task::spawn_blocking(make) }
    }

    /// No piece is empty. It must not be called again once it has given None or an error.
    #[allow(clippy::should_implement_trait)]
    pub async fn next(&mut self) -> Result<Option<Bytes>, E> {
        match self.made.recv().await {
            Some(piece) => Ok(Some(piece)),
            None => (&mut self.maker).await.map_err(io::Error::from)?.map(|()| None),
        }
    }
}
