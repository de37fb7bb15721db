//! What users type as the value of an option.

use crate::{Parser, text};
use muster_model::accounts::Resource;
use muster_model::constraint::{Constraint, MAX_FEATURES};
use muster_model::{Grant, Manifest, PluginKind, TimeLimit, hostlist};
use muster_slurm::fuzzing as slurm;

pub fn parsers() -> Vec<Parser> {
    macro_rules! parsers {
        ($($name:literal $read:path => $seeds:expr,)*) => { vec![$(Parser::new($name, |bytes| text(bytes, $read), &$seeds)),*] };
    }
    parsers! {
        "host list" host_list => ["cpu[01-04,09],login", "r[1-2]n[8-11] a0,a00"],
        "constraint" constraint => ["ib&(fat|gpu)", "[rack1|rack2]", "[big*2&small*1]", "gpu_mem>=40G&cuda>12.1"],
        "time limit" time_limit => ["90", "1-02:03:04", "5:30", "UNLIMITED"],
        "grant" grant => ["folder=/scratch", "host=example.org:443", "secret=token=/etc/token", "clock"],
        "manifest" manifest => [r#"{"name":"a","version":"1","asks":[{"power":"clock"}],"options":[{"name":"b","value":"C"}]}"#],
        "join token" token => [format!("login.1900000000000.3600.{}.{}", "ab".repeat(16), "01".repeat(32))],
        "name" name => ["gres/gpu:a100", "license/solver", "scheduler", "pmix_v4"],
        "size" slurm::size => ["500", "3G", "50gb", "1TiB"],
        "date" slurm::date => ["2031-02-03T04:05:06", "now+3hours", "tomorrow", "teatime", "02/03/31", "4:30pm", "7d"],
        "array" slurm::array => ["1-7:3,10%2", "[0-9,4-20:2]"],
        "dependency" slurm::dependency => ["afterok:12:13,singleton", "after:12+5?afterany:14_2", "aftercorr:3(failed)"],
        "gres" slurm::gres => ["gpu:a100:2,tmpfs:10G", "gres/gpu=1g.5gb"],
        "tres" slurm::tres => ["cpu=8,mem=4G,gres/gpu=-1", "CPU=1,Mem=0.25G"],
        "word" slurm::word => ["SIGUSR1", "B:TERM@60", "PD,running", "SUSPEND,GANG"],
        "file pattern" slurm::file_pattern => ["out-%A_%4a.%N-%J%%", "\\%j"],
    }
}

fn host_list(text: &str) -> bool {
    let Ok(names) = hostlist::expand(text) else { return false };
    assert!(names.len() as u64 <= hostlist::MAX_NAMES);
    assert!(names.iter().all(|name| (1..=hostlist::MAX_NAME_BYTES).contains(&name.len())));
    if names.len() < 1000 {
        assert_eq!(hostlist::expand(&hostlist::fold(&names)).as_ref(), Ok(&names));
        for pair in names.windows(2) {
            let order = hostlist::compare(&pair[0], &pair[1]);
            assert_eq!(
                (order.reverse(), order.is_eq()),
                (hostlist::compare(&pair[1], &pair[0]), pair[0] == pair[1])
            );
        }
    }
    true
}

fn constraint(text: &str) -> bool {
    let Ok(constraint) = text.parse::<Constraint>() else { return false };
    assert!(constraint.features().count() <= MAX_FEATURES);
    let features = ["ib", "gpu_mem=80G", "cuda=12.4"].map(String::from);
    constraint.unknown(features.iter());
    true
}

fn time_limit(text: &str) -> bool {
    let _ = text.parse::<TimeLimit>();
    let Ok(limit) = TimeLimit::parse_exact(text) else { return false };
    assert_eq!(TimeLimit::parse_exact(&limit.to_string()).ok(), Some(limit));
    true
}

fn grant(text: &str) -> bool {
    let Ok(grant) = text.parse::<Grant>() else { return false };
    assert_eq!(grant.to_string().parse().ok(), Some(grant));
    true
}

fn token(text: &str) -> bool {
    let Ok(token) = text.parse::<muster_wire::Token>() else { return false };
    assert_eq!(token.to_string().parse().ok(), Some(token));
    true
}

fn manifest(text: &str) -> bool {
    let Ok(manifest) = Manifest::parse(text) else { return false };
    assert!(!manifest.name.contains(['/', ' ', '\0']) && !manifest.description.contains('\u{1b}'));
    manifest.named_asks().for_each(|grant| _ = manifest.asks_for(&grant));
    true
}

fn name(text: &str) -> bool {
    let resource = Resource::named(text)
        .inspect(|resource| assert_eq!(Resource::named(&resource.to_string()).as_ref(), Some(resource)));
    resource.is_some() | text.parse::<PluginKind>().is_ok() | text.parse::<muster_pmi::Offer>().is_ok()
}
