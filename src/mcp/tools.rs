//! The list of tools, and the way from a tool's name to its code.

use super::{
    arguments::{parse, tool},
    commands, files,
    input_folders::InputFolders,
    jobs::{self, Content, Reporter},
    look,
    output_folder::OutputFolder,
    render,
    run::Run,
    transfers,
};
use crate::error::{ErrorKind, Result};
use rmcp::model::{ContentBlock, JsonObject, Tool, ToolAnnotations};
use std::sync::Arc;

/// What the tools work on.
pub struct Tools {
    pub run: Run,
    pub input_folders: InputFolders,
    pub output_folder: Option<OutputFolder>,
}

pub fn list() -> Vec<Tool> {
    let read_only = || ToolAnnotations::new().read_only(true);
    vec![
        tool::<commands::RunCommand>("run_command", commands::RUN_COMMAND),
        tool::<files::ReadFile>("read_file", files::READ_FILE).annotate(read_only()),
        tool::<files::WriteFile>("write_file", files::WRITE_FILE),
        tool::<files::EditFile>("edit_file", files::EDIT_FILE),
        tool::<files::ListFiles>("list_files", files::LIST_FILES).annotate(read_only()),
        tool::<transfers::ListInputFiles>("list_input_files", transfers::LIST_INPUT_FILES).annotate(read_only()),
        tool::<transfers::ImportFile>("import_file", transfers::IMPORT_FILE),
        tool::<transfers::ExportFile>("export_file", transfers::EXPORT_FILE),
        tool::<look::Look>("look", look::LOOK),
        tool::<render::Render>("render", render::RENDER),
        tool::<jobs::JobNumber>("wait", jobs::WAIT).annotate(read_only()),
        tool::<jobs::JobNumber>("cancel", jobs::CANCEL),
    ]
}

impl Tools {
    pub async fn call(self: Arc<Self>, name: String, arguments: JsonObject, reporter: Reporter) -> Result<Content> {
        let run = &self.run;
        let inputs = &self.input_folders;
        let text = match name.as_str() {
            "run_command" => commands::run_command(run, parse(arguments)?, &reporter).await?,
            "read_file" => return Ok(vec![files::read_file(run, parse(arguments)?, inputs).await?]),
            "write_file" => files::write_file(run, parse(arguments)?).await?,
            "edit_file" => files::edit_file(run, parse(arguments)?).await?,
            "list_files" => files::list_files(run, parse(arguments)?, inputs).await?,
            "list_input_files" => transfers::list_input_files(parse(arguments)?, inputs).await?,
            "import_file" => transfers::import_file(run, parse(arguments)?, inputs).await?,
            "export_file" => transfers::export_file(run, parse(arguments)?, self.output_folder()?).await?,
            "look" => return look::look(run, parse(arguments)?, &reporter).await,
            "render" => return render::render(run, parse(arguments)?, self.output_folder()?, &reporter).await,
            _ => return Err(ErrorKind::Invalid.error(format!("there is no tool named {name:?}"))),
        };
        Ok(vec![ContentBlock::text(text)])
    }

    fn output_folder(&self) -> Result<&OutputFolder> {
        let message =
            "nothing can be saved for the user, who must add `--output-folder FOLDER` to this server's arguments";
        self.output_folder
            .as_ref()
            .ok_or_else(|| ErrorKind::Setup.error(message))
    }
}
