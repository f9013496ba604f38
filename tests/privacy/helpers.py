from bot.cli.commands.forget import ERASABLE_PROJECTIONS
from bot.privacy.erasure import Eraser


async def erase_thread(store, run_id):
    return await Eraser(store, ERASABLE_PROJECTIONS).erase_thread(run_id)
