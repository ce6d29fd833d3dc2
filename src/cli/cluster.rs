//! `cluster`: set a Kubernetes cluster up for `--remote`.

use super::output;
use crate::base::Result;
use crate::remote::kubernetes::manifest;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the namespace, its RBAC and its policies, for `kubectl apply -f -`
    Manifest {
        /// The namespace, which should hold nothing else
        #[arg(long, short, value_name = "NAME", default_value = "immure")]
        namespace: String,
        /// A user who may run attempts there
        #[arg(long, value_name = "NAME")]
        user: Vec<String>,
        /// A group whose members may
        #[arg(long, value_name = "NAME")]
        group: Vec<String>,
    },
}

pub fn run(args: Args) -> Result<u8> {
    let Action::Manifest { namespace, user, group } = args.action;
    output::print(manifest::render(&namespace, &user, &group)?).map(|()| 0)
}
