//! PMI-1.1: lines of `name=value` words. A PMI-2 client also begins this way.

use crate::board::Board;
use crate::pmi2;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

/// The longest value, as clients are told. Hydra and Slurm allow the same.
pub const MAX_VALUE: usize = 1024;
const MAX_LINE: u64 = 64 << 10;

/// A value runs to the end of the line, and any other field to the next space.
fn field<'a>(line: &'a str, name: &str) -> &'a str {
    match name {
        "value" | "message" => line.split_once(&format!(" {name}=")).map(|(_, rest)| rest),
        _ => line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('=')),
    }
    .unwrap_or("")
}

pub fn serve(board: &Board, rank: u32, mut socket: &UnixStream) -> io::Result<()> {
    let mut reader = BufReader::new(socket);
    loop {
        let mut line = String::new();
        if reader.by_ref().take(MAX_LINE).read_line(&mut line)? == 0 {
            return Ok(());
        }
        let line = line.trim_end_matches('\n');
        let reply = match field(line, "cmd") {
            "init" if field(line, "pmi_version") == "2" => {
                socket.write_all(b"cmd=response_to_init pmi_version=2 pmi_subversion=0 rc=0\n")?;
                pmi2::serve(board, rank, &mut reader, socket)?;
                continue;
            }
            "init" => {
                board.set_joined(rank, true);
                "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into()
            }
            "get_maxes" => format!("maxes kvsname_max=256 keylen_max=64 vallen_max={MAX_VALUE} rc=0"),
            "get_appnum" => "appnum appnum=0 rc=0".into(),
            "get_my_kvsname" => format!("my_kvsname kvsname={} rc=0", board.world.name),
            "get_universe_size" => format!("universe_size size={} rc=0", board.world.size()),
            "put" => {
                board.put(field(line, "key"), field(line, "value"));
                "put_result rc=0 msg=success".into()
            }
            "get" => match board.get(field(line, "key")) {
                Some(value) => format!("get_result rc=0 msg=success value={value}"),
                None => "get_result rc=-1 msg=key_not_found value=unknown".into(),
            },
            "barrier_in" => board.barrier().map(|()| "barrier_out rc=0".into())?,
            "finalize" => {
                board.set_joined(rank, false);
                "finalize_ack rc=0".into()
            }
            "abort" => {
                board.abort(
                    field(line, "exitcode").parse().unwrap_or(1),
                    &format!("rank {rank} called MPI_Abort"),
                );
                continue;
            }
            // A spawn takes several lines, and is answered after the last.
            "" if line == "endcmd" => "spawn_result rc=-1".into(),
            "" => continue,
            other => format!("{}_result rc=-1 msg=not_supported", other.trim_end_matches("_name")),
        };
        socket.write_all(format!("cmd={reply}\n").as_bytes())?;
    }
}
