use super::*;
use crate::spelling::gres;
use muster_model::{MailEvent, Memory, NodeCount, Per, TimeLimit};

fn options(args: &str, header: &str) -> Result<(Given, Vec<Given>), Failure> {
    let script = Script { text: format!("#!/bin/sh\n{header}\n").into(), ..Script::default() };
    script::check(&script.text)?;
    CommandLine::read(args.split_whitespace().map(String::from).collect())?
        .with_directives(&script, &Given::new(&COMMAND))
}

fn requests(args: &str, header: &str) -> Result<Vec<JobRequest>, Failure> {
    let (whole, parts) = options(args, header)?;
    whole.screen()?;
    parts.iter().map(|part| allocation::request(part, SUBMISSION_FAILED)).collect()
}

fn one(args: &str, header: &str) -> JobRequest {
    requests(args, header).unwrap().remove(0)
}

#[test]
fn directives_are_read_as_people_write_them() {
    let job = one(
        "",
        "\n#SBATCH -Jx -N2#two\n#SBATCH\t--comment 'a # b' # it's\n##SBATCH -t1\n #SBATCH -t2\ntrue\n#SBATCH -t3",
    );
    assert_eq!((job.name.unwrap(), job.comment.unwrap()), ("x".into(), "a # b".into()));
    assert_eq!((job.nodes, job.time_limit), (Some(NodeCount { min: 2, max: 2 }), None));
}

#[test]
fn the_command_line_replaces_a_rival_option_of_the_script() {
    let header = "#SBATCH --mem=1G --gres=gpu:1 -c2 --mail-type=END\n#SBATCH --mail-type=FAIL";
    assert_eq!(one("", header).mail_events.unwrap(), [MailEvent::End, MailEvent::Fail]);
    let job = one("--mem-per-cpu=5 --gpus-per-node=2 --cpus-per-gpu=3 --mail-type=begin", header);
    assert_eq!((job.memory, job.cpus_per_task, job.gres()[0].count), (Some(Memory::PerCpu(5)), None, 2));
    assert_eq!((job.gres().len(), job.mail_events.unwrap()), (1, vec![MailEvent::Begin]));
}

#[test]
fn tasks_and_gpus_follow_from_each_other() {
    assert_eq!(one("-G4 --ntasks-per-gpu=2", "").tasks, Some(8));
    assert_eq!(one("-G6 --gpus-per-task=2", "").tasks, Some(3));
    assert_eq!(one("--gres=gpu:2 --ntasks-per-gpu=3", "").tasks_per_node, Some(6));
    assert_eq!(one("-n5 --ntasks-per-gpu=2", "").gres, gres::parse("gpu:3", Per::Job).ok());
    assert_eq!(one("-B2 --gpus-per-socket=a:2", "").gres, gres::parse("gpu:a:4", Per::Node).ok());
    let job = one("-n2 --tres-per-task=cpu=4,gres/gpu:a=1", "");
    assert_eq!((job.cpus_per_task, job.gres), (Some(4), gres::parse("gpu:a:1", Per::Task).ok()));
}

#[test]
fn later_parts_of_a_heterogeneous_job_keep_its_name_and_time_but_not_its_size() {
    for parts in
        [requests("", "#SBATCH -Jh -t5 -c2\n#SBATCH hetjob\n#SBATCH -n3"), requests("-Jh -t5 -c2 : -n3", "")]
    {
        let second = &parts.unwrap()[1];
        assert_eq!((second.name.as_deref(), second.time_limit), (Some("h"), Some(TimeLimit(300))));
        assert_eq!((second.tasks, second.cpus_per_task), (Some(3), None));
    }
}

#[test]
fn pbs_and_lsf_directives_are_read_unless_they_are_to_be_ignored() {
    let header = "#SBATCH -Jours\n#PBS -N theirs -l nodes=2:ppn=4,walltime=1:00:00,mem=2gb\n#BSUB -q fast";
    assert_eq!(one("", header), one("-Jours -N2 --ntasks-per-node=4 -t60 --mem=2G -pfast", ""));
    assert_eq!(one("--ignore-pbs", header), one("-Jours", ""));
}

#[test]
fn a_mistake_is_refused_with_its_cause_and_line() {
    for (header, words) in [
        ("#SBATCH -J my job", "batch script: job"),
        ("#SBATCH -J 'open", "line 2 of the script: a ' is not closed"),
        ("\n#SBATCH —time=5", "line 3 of the script: —time=5 has a typographic dash"),
        ("true\r", "line 2 is the first to end with CRLF"),
        ("#SBATCH -t soon", "line 2 of the script: a time is"),
        ("#SBATCH --mem=1 --mem-per-gpu=1", "mutually exclusive"),
        ("#SBATCH -a 5-1", "Invalid job array specification"),
        ("#SBATCH --gpus-per-task=1", "say how many tasks"),
        ("#SBATCH --container=c", "--container is not supported"),
        ("#SBATCH --wrap=true", "batch script: --wrap"),
    ] {
        let failure = format!("{:?}", requests("", header).unwrap_err());
        assert!(failure.contains(words), "{failure}");
    }
}

#[test]
fn export_chooses_the_variables_and_an_enclosing_job_passes_on_none_of_its_own() {
    let exported = |args| {
        let caller = ["A", "SLURM_CONF", "SLURM_JOB_ID", "SLURM_NTASKS_PER_CORE"]
            .map(|name| (name.into(), "1".into()));
        let all = environment::export(&options(args, "").unwrap().0, caller.into_iter()).unwrap();
        let entries = String::from_utf8(all.entries).unwrap();
        let kept = entries.split_terminator('\0').filter(|entry| !entry.starts_with("SLURM_EXPORT_ENV"));
        (kept.collect::<Vec<_>>().join(" "), all.on_login_environment)
    };
    assert_eq!(exported(""), ("A=1 SLURM_CONF=1".into(), false));
    assert_eq!(exported("--export=none"), ("SLURM_CONF=1".into(), true));
    assert_eq!(exported("--export=NIL"), ("SLURM_CONF=1".into(), false));
    assert_eq!(exported("--export=ALL,A='x,y',B=it's"), ("A=x,y B=it's SLURM_CONF=1".into(), false));
}
