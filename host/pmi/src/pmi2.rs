//! PMI-2: six digits of length, then `name=value;` fields in which `;` is doubled.

use crate::board::Board;
use std::io::{self, Read, Write};

/// Returns when the task finalizes.
pub fn serve(board: &Board, rank: u32, reader: &mut impl Read, mut writer: impl Write) -> io::Result<()> {
    loop {
        let fields = read_fields(reader)?;
        let field = |name: &str| {
            fields.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value.as_str())
        };
        let found = |value: Option<String>| match value {
            Some(value) => format!("found=TRUE;value={};", value.replace(';', ";;")),
            None => "found=FALSE;".into(),
        };
        let (command, mut status, mut answer) = (field("cmd"), 0, String::new());
        match command {
            "fullinit" => {
                board.set_joined(rank, true);
                answer = format!(
                    "pmi-version=2;pmi-subversion=0;rank={rank};size={};appnum=0;debugged=FALSE;pmiverbose=FALSE;",
                    board.world.size()
                );
            }
            "job-getid" => answer = format!("jobid={};", board.world.name),
            "kvs-put" => board.put(field("key"), field("value")),
            "kvs-fence" => board.barrier()?,
            "kvs-get" | "info-getjobattr" => answer = found(board.get(field("key"))),
            "info-putnodeattr" => board.put_on_node(field("key"), field("value")),
            "info-getnodeattr" => {
                answer = found(board.get_on_node(field("key"), field("wait").eq_ignore_ascii_case("true")))
            }
            "finalize" => board.set_joined(rank, false),
            "abort" => {
                board.abort(1, &format!("rank {rank} aborted: {}", field("msg")));
                continue;
            }
            _ => (status, answer) = (1, "errmsg=not supported;".into()),
        }
        let thread = Some(field("thrid"))
            .filter(|id| !id.is_empty())
            .map(|id| format!("thrid={id};"))
            .unwrap_or_default();
        let reply = format!("cmd={command}-response;{thread}{answer}rc={status};");
        writer.write_all(format!("{:<6}{reply}", reply.len()).as_bytes())?;
        if command == "finalize" {
            return Ok(());
        }
    }
}

fn read_fields(reader: &mut impl Read) -> io::Result<Vec<(String, String)>> {
    let mut read_text = |length| {
        let mut bytes = vec![0; length];
        reader.read_exact(&mut bytes)?;
        String::from_utf8(bytes).map_err(io::Error::other)
    };
    let length = read_text(6)?.trim().parse().map_err(io::Error::other)?;
    // No field can hold a NUL, so one can stand for a doubled separator while the rest are split.
    let text = read_text(length)?.replace(";;", "\0");
    let fields = text.split(';').filter_map(|field| field.split_once('='));
    Ok(fields.map(|(name, value)| (name.to_owned(), value.replace('\0', ";"))).collect())
}
