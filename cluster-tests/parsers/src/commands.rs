//! Command lines and batch scripts, through the real commands. Each line of an input is one argument.

use crate::{Parser, controller, file, text};
use muster_slurm::fuzzing as slurm;
use std::process::ExitCode;

pub fn parsers() -> Vec<Parser> {
    // The first words are fixed, so that no input picks a verb which writes a file or waits.
    macro_rules! command {
        ($first:literal $(, $seed:literal)*) => {
            with_hints(Parser::new($first, |input| text(input, |rest| run($first, rest)), &[$($seed.replace(' ', "\n")),*]))
        };
    }
    vec![
        command!(
            "sbatch --wrap=true",
            "-N1-2 -n2 -t1:00 --mem=1G --gres=gpu:a100:1 -C ib -a0-9%2 -dafterany:1",
            "-Jh -c2 : -wn[1-2] --mail-type=END,FAIL --export=A='x,y' -Lsolver:1",
            "-G2 --ntasks-per-gpu=2 --switches=1@5:00 --signal=B:USR1@60 --begin=now+60"
        ),
        with_hints(Parser::new(
            "srun",
            |input| text(input, srun),
            &[
                "-n4\n--cpu-bind=map_cpu:0,1*2\n--mem-bind=local\n-mcyclic:block\n-oout-%t\na\n:\n--gpu-bind=mask_gpu:0x1\n-G1\nb",
            ],
        )),
        Parser::new("multi-prog", multi_prog, &["# ranks\n0 a %t\n1-3,5 'b c' \\\n %o\n* d\n"]),
        Parser::new(
            "script",
            script,
            &[
                "#SBATCH -Jx -N2 # two\n#SBATCH --comment='a b'\n#SBATCH hetjob\n#SBATCH -n1\ntrue\n",
                "#PBS -N a -l nodes=1:ppn=2,walltime=1:00:00,mem=1gb -m abe -t 1-3\n#BSUB -W 1:00 -n 2\n",
            ],
        ),
        command!(
            "squeue",
            "-o%.8i|%#j|%M%%%all -S-P,t -tPD,R -j1,3_[1-2] -r",
            "-OJobID:.8|,Name,tres-alloc -wn1 --json",
            "-s --start"
        ),
        command!("sinfo", "-o%10P%.5D%t%G -Ne -tidle,mix -S+N", "-ONodeList:12,Gres -R -nn[1-2]"),
        command!("sacct", "-oJobID%-20,Elapsed,ALL -Snow-1days -Enow -P --delimiter=; --units=G -j2.0 -sF"),
        command!("sstat", "-a -j1 -oJobID,MaxRSS"),
        command!("sshare", "-a -l -oAccount,RawShares%12"),
        command!("sprio", "-o%.15i%Y -S-Y"),
        command!(
            "sreport cluster",
            "utilization start=now-1days end=now -tpercent -Tcpu,gres/gpu",
            "AccountUtilizationByUser format=Login,Used"
        ),
        command!("scancel", "3_[1-3] 1", "-sUSR1 -b -tR -pall"),
        command!(
            "scontrol show",
            "job 3_1",
            "hostnames n[1-3]",
            "hostlistsorted n2,n1",
            "node n1 -d",
            "partition"
        ),
        command!(
            "scontrol update",
            "JobId=3_[1-2] TimeLimit=5 NumNodes=1-2 StartTime=now+1hours",
            "JobId=1 TimeLimit+=5",
            "NodeName=n1 State=DRAIN Reason=fan",
            "PartitionName=all MaxTime=1:00:00"
        ),
        command!(
            "scontrol create reservation",
            "StartTime=now+1hours Duration=60 Users=root Nodes=n2 Flags=MAINT,DAILY"
        ),
        command!(
            "sacctmgr -i add",
            "account sci Parent=root GrpTRES=cpu=4 Fairshare=2",
            "qos high Priority=5 MaxWall=1:00 Preempt=normal",
            "user ann Account=root AdminLevel=Operator"
        ),
        command!("sacctmgr -i modify", "qos where name=normal set MaxJobsPU=2 UsageFactor=0.5"),
        command!("sacctmgr show", "assoc Format=Account%20,GrpTRES Tree"),
    ]
}

fn with_hints(parser: Parser) -> Parser {
    let command = parser.name.split(' ').next().unwrap_or_default();
    let lead = parser.seeds[0].split(|&byte| byte == b'\n').next().unwrap_or_default();
    let hint = |word: String| {
        if word.starts_with('-') { word.into() } else { [lead, b"\n", word.as_bytes()].concat() }
    };
    Parser { hints: slurm::vocabulary(command).into_iter().map(hint).collect(), ..parser }
}

/// Some options name a file or a descriptor to read. None outside the scratch folder may be named.
fn stays_inside(text: &str) -> bool {
    let is_within_word = |(at, _)| text[..at].ends_with(|c: char| c.is_ascii_digit() || c == 's' || c == 'e');
    let unquoted = text.replace(['\'', '"', '\\'], "");
    text.match_indices('/').all(is_within_word) && !unquoted.contains("..") && !unquoted.contains("export-")
}

pub fn run(first: &str, rest: &str) -> bool {
    controller::listen();
    let (command, args) = first.split_once(' ').unwrap_or((first, ""));
    let args: Vec<String> = args.split_whitespace().chain(rest.lines()).map(String::from).collect();
    stays_inside(rest)
        && !slurm::iterates(command, args.clone())
        && muster_slurm::run(command, args.into_iter().map(Into::into).collect()) == Some(ExitCode::SUCCESS)
}

fn srun(line: &str) -> bool {
    controller::listen();
    stays_inside(line) && slurm::srun(line.lines().map(String::from).collect())
}

fn multi_prog(input: &[u8]) -> bool {
    file("programs", input);
    srun("--multi-prog\nprograms\nmore")
}

fn script(input: &[u8]) -> bool {
    file("script", &[b"#!/bin/sh\n", input].concat());
    stays_inside(&String::from_utf8_lossy(input)) && run("sbatch", "script")
}
